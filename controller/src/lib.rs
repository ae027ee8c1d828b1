//! Reconciles the CA, policy servers and policies.
