"""The one door to the outside: local disk, memory, object stores and web servers, all behind `base.Storage`."""
