# shellcheck shell=bash
# Holdover completes its own command line when COMP_LINE is set.
complete -C holdover holdover
