"""The results of runs as three small files, from a study's directory, from zoo logs or merged from several."""
