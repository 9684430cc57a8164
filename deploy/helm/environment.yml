# Apart from ../environment.yml, so that `./dev deploy-check --quick` installs little.
name: tensord-helm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=4.2.0
