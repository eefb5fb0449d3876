"""Objections and warnings about a plan, before anything is written."""
