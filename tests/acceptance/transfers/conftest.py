"""These tests start from the same tables as their counterparts in tests/integration."""

from tests.integration.transfers.conftest import people

__all__ = ["people"]
