backend: "docker"
image: "images.cagekit.test:5000/team/base:1.2"
build_script: "echo one\necho two\n"
rebuild: true
docker_host: "unix:///tmp/cagekit-v1/docker.sock"
docker_runtime: "crun"
docker_seccomp: "seccomp.json"
