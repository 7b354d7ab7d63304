"""CCDNAS: one supernet shared by several sites, and an architecture for each."""
