//! The TLS admission endpoint and its live policy set.
