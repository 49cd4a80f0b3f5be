# Holdover completes its own command line when COMP_LINE is set.
complete --command holdover --no-files --arguments '(env COMP_LINE=(commandline --current-process --cut-at-cursor) holdover)'
