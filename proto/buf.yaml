# tests/storage/test_schemas.py compares the schemas with baseline.binpb, those of the last release.
version: v2
breaking:
  # Stricter than the wire format needs. Names are frozen too, so that two fields cannot swap numbers.
  use:
    - PACKAGE
