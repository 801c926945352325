backend: "gvisor"
rootfs: "rootfs"
runsc: "tools/runsc"
rebuild: false
