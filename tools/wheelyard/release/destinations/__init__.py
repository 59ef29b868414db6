"""The places that a release is published to, one module each."""
