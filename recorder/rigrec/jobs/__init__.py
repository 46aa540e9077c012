"""Jobs that change the files of a finished take."""
