"""The equations, written once against the Array API. `docs/maths.md` derives them."""
