# What a Python wheel holds beside the package's modules. The library looks for portfire-rtc in its
# own folder. A wheel has no links, so the library goes in under one name.
install(TARGETS portfire portfire-rtc DESTINATION portfire/native)
install(PROGRAMS $<TARGET_FILE:portfire_library> DESTINATION portfire/native RENAME libportfire.so)
