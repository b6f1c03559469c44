"""The one door to the outside: local disk, memory and object stores."""
