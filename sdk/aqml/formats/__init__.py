"""Every stored or transmitted type, with one upgrade function per version."""
