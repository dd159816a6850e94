"""One module for each of the command's verbs. Its `main` takes the arguments after the verb."""
