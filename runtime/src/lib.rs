//! Turns a module, its settings and a request into a verdict.
