//! Pulls, pushes, stores and verifies modules.
