"""One offline HTML page about one run or several."""
