# What counts instructions. `./dev bench` installs it under .deps/valgrind; CI never does.
name: tensord-valgrind
channels:
  - conda-forge
  - nodefaults
dependencies:
  - valgrind=3.27.1
