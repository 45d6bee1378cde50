"""The crawl stage: folders, searches and URL lists become sightings, and sightings become downloads."""
