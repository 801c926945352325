//! Describes the boundary that a backend wants the stage to build.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cagekit_core::policy::{ResolvedPolicy, Storage};
use cagekit_core::{Error, Result};
use cagekit_guest::machine::{FILES_FOLDER, Machine};
use cagekit_guest::wire;
use cagekit_guest::wire::plan::{
    Access, BarePlan, BoundaryPlan, DiskLimit, Ids, ImageFolder, MAX_PACKET_BYTES, NamespacePlan,
    NodeKind, Runtime,
};
use cagekit_link::image::PreparedImage;
use cagekit_link::layout;

use crate::bare::PrivateFolder;
use crate::cgroup::CgroupLimits;
use crate::errors::{host_error, with_backend_name};
use crate::id_range::RootIdentity;
use crate::identity::{self, HostUser};
use crate::launch::{self, Launched};
use crate::machine::choose_machine;
use crate::owners_layer::OwnersLayer;
use crate::rootfs::Root;
use crate::storage::StorageFolder;

/// The private folders get this many inodes, and one more for every [`BYTES_PER_INODE`] of their
/// size.
const BASE_INODES: u64 = 1024;
const BYTES_PER_INODE: u64 = 4096;

/// When a runtime makes root's system, only git's private copies are on the stage's tmpfs. The guest
/// does not count that as memory, so it is small.
const PRIVATE_BYTES_BELOW_RUNTIME: u64 = 16 << 20;

/// An encoded plan must leave this many bytes of a packet unused. They are kept for what is added
/// after the size check: the runtime's arguments and filters, and the paths of the image and the storage.
const PACKET_HEADROOM: usize = 12_288;

/// A description of a boundary to build. The [crate's documentation](crate) has an example.
#[derive(Debug)]
pub struct Request {
    /// The backend's name, for error messages.
    backend: &'static str,
    /// The message that tells the stage what to build.
    pub(crate) plan: BoundaryPlan,
    /// Present only in bare mode.
    pub(crate) private_folder: Option<Arc<PrivateFolder>>,
    /// The policy of a sandbox with namespaces that keeps its files on the host's disk.
    disk_policy: Option<Box<ResolvedPolicy>>,
    /// The folder for those files, once the launch has made it.
    pub(crate) storage: Option<Arc<StorageFolder>>,
    /// The user namespace with an ordinary caller's range of ids, if the sandbox gets that range.
    pub(crate) id_range: Option<Arc<File>>,
    /// The locks that keep the image from being pruned.
    pub(crate) image_locks: Vec<Arc<File>>,
    /// The limits of the sandbox's cgroup. They start as the policy's, and a backend may change
    /// them.
    pub limits: CgroupLimits,
}

impl Request {
    /// Describes a boundary of namespaces, with `root` as its file system. The stage applies
    /// Landlock and becomes the guest, unless [`run_runtime`](Self::run_runtime) is called.
    pub fn new(
        backend: &'static str,
        policy: &ResolvedPolicy,
        machine: Machine,
        mut root: Root,
    ) -> Result<Self> {
        root.add(FILES_FOLDER, NodeKind::Folder);
        let user = identity::choose_user().map_err(|error| with_backend_name(backend, error))?;
        let private_bytes = layout::private_bytes(policy);
        let plan = NamespacePlan {
            host_ids: user.ids,
            privileged: user.differs_from_caller,
            hostname: layout::HOSTNAME.to_owned(),
            machine,
            private_bytes,
            // Inodes are limited too, because even an empty file takes kernel memory.
            private_inodes: BASE_INODES + private_bytes / BYTES_PER_INODE,
            nodes: root.take_nodes(),
            grants: root.grants,
            private_mounts: root.private_mounts,
            image: None,
            shared_workspace: root.shared_workspace,
            storage: None,
            root: None,
            max_processes: policy.processes,
            runtime: None,
            max_landlock_abi: u8::MAX,
        };
        let mut request = Self::from_plan(backend, policy, BoundaryPlan::Namespaced(plan))?;
        request.disk_policy = (policy.storage == Storage::Disk).then(|| Box::new(policy.clone()));
        Ok(request)
    }

    /// Describes a boundary with no namespaces, in which `user` may use only the real host `paths`.
    pub fn bare(
        backend: &'static str,
        policy: &ResolvedPolicy,
        user: HostUser,
        private_folder: PrivateFolder,
        mut paths: Vec<(Vec<u8>, Access)>,
    ) -> Result<Self> {
        crate::bare::drop_unreachable_tools(&mut paths, policy, &user);
        let plan = BarePlan {
            user: user.differs_from_caller.then_some(user.ids),
            paths,
            private_folder: private_folder.path().into(),
            disk: DiskLimit {
                bytes: policy.disk.bytes(),
                keeps_floor: policy.storage == Storage::Disk,
            },
            mark_salt: RandomState::new().hash_one(()) as u8,
            machine: choose_machine(policy)?,
            max_landlock_abi: u8::MAX,
        };
        let mut request = Self::from_plan(backend, policy, BoundaryPlan::Bare(plan))?;
        request.private_folder = Some(Arc::new(private_folder));
        Ok(request)
    }

    fn from_plan(
        backend: &'static str,
        policy: &ResolvedPolicy,
        plan: BoundaryPlan,
    ) -> Result<Self> {
        if wire::encode(&plan).len() > MAX_PACKET_BYTES - PACKET_HEADROOM {
            let cause = format!("the mounts' paths take more than {MAX_PACKET_BYTES} bytes");
            return Err(Error::config(cause, "mount a common parent instead"));
        }
        let limits = CgroupLimits {
            memory: policy.memory.bytes(),
            processes: policy.processes,
            cpus: policy.cpus,
        };
        Ok(Self {
            backend,
            plan,
            private_folder: None,
            disk_policy: None,
            storage: None,
            id_range: None,
            image_locks: Vec::new(),
            limits,
        })
    }

    /// The cores that the sandbox is kept on, if the policy sets `cpus`.
    pub(crate) fn cores(&self) -> Option<&[usize]> {
        match &self.plan {
            BoundaryPlan::Namespaced(plan) => plan.machine.cores.as_deref(),
            BoundaryPlan::Bare(plan) => plan.machine.cores.as_deref(),
            BoundaryPlan::Removal(_)
            | BoundaryPlan::OwnedCopy { .. }
            | BoundaryPlan::Launcher(_) => None,
        }
    }

    /// Stops the stage from using any feature of a Landlock ABI later than `abi`.
    pub fn use_landlock_up_to(&mut self, abi: u8) {
        match &mut self.plan {
            BoundaryPlan::Namespaced(plan) => plan.max_landlock_abi = abi,
            BoundaryPlan::Bare(plan) => plan.max_landlock_abi = abi,
            BoundaryPlan::Removal(_)
            | BoundaryPlan::OwnedCopy { .. }
            | BoundaryPlan::Launcher(_) => {}
        }
    }

    /// Makes the stage resolve relative source paths in the [`Root`] against `image`. This method has
    /// no effect in bare mode.
    pub fn use_image(&mut self, policy: &ResolvedPolicy, image: &PreparedImage) {
        let BoundaryPlan::Namespaced(plan) = &mut self.plan else { return };
        plan.image = Some(ImageFolder {
            path: image.unpacked.root.as_os_str().as_bytes().to_vec(),
            // A `rootfs` has real owners, and its private files stay closed to the ordinary user.
            maps_ids: policy.rootfs.is_none() || policy.user.is_root(),
            owners_layer: None,
        });
        self.image_locks.extend(image.in_use.clone());
    }

    /// Puts a layer above the image from [`use_image`](Self::use_image), in root's writable system.
    pub fn use_owners_layer(&mut self, layer: OwnersLayer) {
        if let BoundaryPlan::Namespaced(NamespacePlan { image: Some(image), .. }) = &mut self.plan {
            image.owners_layer = Some(layer.path.as_os_str().as_bytes().to_vec());
            self.image_locks.push(Arc::new(layer.in_use));
        }
    }

    /// Makes the sandbox's user root, with a writable overlay on the image from
    /// [`use_image`](Self::use_image). The [`Root`]'s nodes lie above the image's files.
    pub fn make_root(&mut self, identity: &RootIdentity) {
        let BoundaryPlan::Namespaced(plan) = &mut self.plan else { return };
        plan.root = Some(identity.ids());
        match identity {
            RootIdentity::Unused(first) => plan.host_ids = *first,
            RootIdentity::Subordinate(range) => {
                plan.host_ids = Ids::ROOT;
                self.id_range = Some(Arc::clone(&range.namespace));
            }
            RootIdentity::One(_) => {}
        }
    }

    /// Prepares for a runtime that makes the sandbox's user root. The runtime gets a folder on disk at
    /// [`RUNTIME_STORAGE`](wire::plan::RUNTIME_STORAGE), and can make no set-id file. Call this after
    /// [`run_runtime`](Self::run_runtime).
    pub fn let_runtime_make_root(&mut self) {
        let BoundaryPlan::Namespaced(plan) = &mut self.plan else { return };
        plan.private_bytes = cagekit_link::guest::BYTES.len() as u64 + PRIVATE_BYTES_BELOW_RUNTIME;
        if let Some(runtime) = &mut plan.runtime {
            runtime.filters = Some(cagekit_link::runtime_filters());
        }
    }

    /// Makes the storage folder, if the sandbox needs one. This blocks.
    fn with_storage(mut self) -> Result<Self> {
        if let (BoundaryPlan::Namespaced(plan), Some(policy)) = (&mut self.plan, &self.disk_policy)
        {
            self.storage = Some(Arc::new(StorageFolder::add_to(plan, policy)?));
        }
        Ok(self)
    }

    /// Makes the stage run a runtime such as `runsc`, which then starts the guest. This method has no
    /// effect in bare mode.
    pub fn run_runtime(&mut self, argv: Vec<String>) {
        let BoundaryPlan::Namespaced(plan) = &mut self.plan else { return };
        plan.runtime = Some(Runtime { argv, filters: None });
        // The runtime's copy of the guest is on the same tmpfs as the private folders.
        plan.private_bytes += cagekit_link::guest::BYTES.len() as u64;
    }

    /// Builds the boundary. If the future is dropped, the launch still finishes, and the boundary
    /// is then removed.
    pub async fn launch(self) -> Result<Launched> {
        let backend = self.backend;
        let result =
            match tokio::task::spawn_blocking(|| launch::launch(self.with_storage()?)).await {
                Ok(result) => result,
                Err(error) => Err(host_error("launching", error.into())),
            };
        result.map_err(|error| with_backend_name(backend, error))
    }
}
