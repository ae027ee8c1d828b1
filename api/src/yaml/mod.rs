//! Reading YAML and JSON as `kubectl` does.
