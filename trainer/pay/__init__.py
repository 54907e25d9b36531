"""Pay rules: the interface in `rule`, what rules read and publish, and one module for each rule."""
