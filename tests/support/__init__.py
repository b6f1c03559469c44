"""Servers, fixtures and builders that the tests and the benchmark share."""
