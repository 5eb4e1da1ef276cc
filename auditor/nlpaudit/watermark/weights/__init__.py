"""These modules stamp the owner's weights, and recognise them in a suspect."""
