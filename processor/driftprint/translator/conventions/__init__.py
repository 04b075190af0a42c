"""One module per attribute convention. `AttributeIndex` discovers each module and reads its `CONVENTION`."""
