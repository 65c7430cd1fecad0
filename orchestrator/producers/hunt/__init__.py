"""`regress hunt`: search one backend for new bugs. The programs come from `generate`."""
