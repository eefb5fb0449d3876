"""Runs the plugin with `python -m kubectl_kproxy`."""

from kubectl_kproxy.cli.main import main

main()
