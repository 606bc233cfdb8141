"""These tests start from the same tables as their counterparts in tests/integration."""

from tests.integration.admin.conftest import club

__all__ = ["club"]
