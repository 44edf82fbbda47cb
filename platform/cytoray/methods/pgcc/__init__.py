"""PGCC-Net: grouped detection of abnormal cells, with correction of confusing labels."""
