//! Which requests a policy applies to.
