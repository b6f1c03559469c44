"""How the values of an array differ between two versions."""
