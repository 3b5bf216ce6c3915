"""Strided views, epilogue graphs and layout assignment."""
