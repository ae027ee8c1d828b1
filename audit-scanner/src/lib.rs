//! Checks what is already in a cluster and writes reports.
