#compdef holdover
# Holdover completes its own command line when COMP_LINE is set.
compadd -- ${(f)"$(COMP_LINE="${words[1,CURRENT]}" holdover)"}
