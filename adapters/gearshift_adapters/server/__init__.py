"""An orchestrator behind OpenAI's chat API."""

from gearshift_adapters.server.app import Server

__all__ = ["Server"]
