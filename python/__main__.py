"""Serves the adapter file named on the command line. ctxcheck starts this."""

import sys

from ctxcheck.adapter_process.server import serve

serve(sys.argv[1])
