//! Answers the host calls of policies.
