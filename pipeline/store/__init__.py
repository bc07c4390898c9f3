"""The feature store, in Zarr or HDF5."""
