# What checks the files of this folder. `./dev deploy-check` installs it under .deps/deploy.
# conda-forge has neither haproxy nor promtool: Debian's packages haproxy and prometheus hold them.
name: tensord-deploy
channels:
  - conda-forge
  - nodefaults
dependencies:
  - prometheus=2.34.0
  - docker-compose=5.5.1
  - kubernetes-client=1.34.3
  - kubernetes-server=1.34.3
  - etcd=3.4.16
  - nginx=1.31.1
  - coredns=1.8.4
