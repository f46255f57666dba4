"""Calls at half price, sent as jobs that a service may take a day for."""
