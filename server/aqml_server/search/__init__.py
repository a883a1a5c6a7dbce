"""The search: it proposes candidates, validates them on workers, and selects one."""
