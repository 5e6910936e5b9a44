package kubeapi

// The types hold the fields of core/v1 that Airlock sets or reads, under their usual names.

// Meta is an object's metadata.
type Meta struct {
	Name              string            `json:"name,omitempty"`
	Namespace         string            `json:"namespace,omitempty"`
	Labels            map[string]string `json:"labels,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty"`
	ResourceVersion   string            `json:"resourceVersion,omitempty"`
	DeletionTimestamp string            `json:"deletionTimestamp,omitempty"`
}

// Deleting reports whether the object's deletion has been asked for.
func (m Meta) Deleting() bool { return m.DeletionTimestamp != "" }

// Pod is a pod.
type Pod struct {
	Meta   `json:"metadata"`
	Spec   PodSpec   `json:"spec"`
	Status PodStatus `json:"status,omitzero"`
}

// PodSpec describes a pod.
type PodSpec struct {
	InitContainers []Container `json:"initContainers,omitempty"`
	Containers     []Container `json:"containers"`
	Volumes        []Volume    `json:"volumes,omitempty"`

	RestartPolicy                 string      `json:"restartPolicy"`
	TerminationGracePeriodSeconds int         `json:"terminationGracePeriodSeconds"`
	AutomountServiceAccountToken  bool        `json:"automountServiceAccountToken"`
	EnableServiceLinks            bool        `json:"enableServiceLinks"`
	SecurityContext               PodSecurity `json:"securityContext"`
	Hostname                      string      `json:"hostname,omitempty"`
	DNSPolicy                     string      `json:"dnsPolicy,omitempty"`
	DNSConfig                     DNSConfig   `json:"dnsConfig,omitzero"`

	RuntimeClassName string            `json:"runtimeClassName,omitempty"`
	NodeSelector     map[string]string `json:"nodeSelector,omitempty"`
	Tolerations      []Toleration      `json:"tolerations,omitempty"`
	ImagePullSecrets []Named           `json:"imagePullSecrets,omitempty"`
}

// Named refers to an object in the same namespace.
type Named struct {
	Name string `json:"name"`
}

// DNSConfig is a pod's resolv.conf.
type DNSConfig struct {
	Nameservers []string `json:"nameservers"`
}

// Toleration lets a pod run on a tainted node.
type Toleration struct {
	Key      string `json:"key,omitempty"`
	Operator string `json:"operator,omitempty"`
	Value    string `json:"value,omitempty"`
	Effect   string `json:"effect,omitempty"`
}

// PodSecurity is a pod's security context.
type PodSecurity struct {
	RunAsNonRoot        bool     `json:"runAsNonRoot"`
	RunAsUser           int      `json:"runAsUser"`
	RunAsGroup          int      `json:"runAsGroup"`
	FSGroup             int      `json:"fsGroup"`
	FSGroupChangePolicy string   `json:"fsGroupChangePolicy,omitempty"`
	SeccompProfile      Profile  `json:"seccompProfile"`
	Sysctls             []Sysctl `json:"sysctls,omitempty"`
}

// Profile names a seccomp profile.
type Profile struct {
	Type string `json:"type"`
}

// Sysctl is a kernel setting of a pod's own namespaces.
type Sysctl struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Container describes a container.
type Container struct {
	Name                     string    `json:"name"`
	Image                    string    `json:"image"`
	ImagePullPolicy          string    `json:"imagePullPolicy,omitempty"`
	Command                  []string  `json:"command"`
	WorkingDir               string    `json:"workingDir,omitempty"`
	Resources                Resources `json:"resources"`
	VolumeMounts             []Mount   `json:"volumeMounts,omitempty"`
	SecurityContext          Security  `json:"securityContext"`
	Lifecycle                Lifecycle `json:"lifecycle,omitzero"`
	TerminationMessagePolicy string    `json:"terminationMessagePolicy,omitempty"`
}

// Lifecycle holds a container's hooks.
type Lifecycle struct {
	PreStop struct {
		Exec struct {
			Command []string `json:"command"`
		} `json:"exec"`
	} `json:"preStop"`
}

// Security is a container's security context.
type Security struct {
	AllowPrivilegeEscalation bool         `json:"allowPrivilegeEscalation"`
	ReadOnlyRootFilesystem   bool         `json:"readOnlyRootFilesystem"`
	Capabilities             Capabilities `json:"capabilities"`
}

// Capabilities changes a container's Linux capabilities.
type Capabilities struct {
	Drop []string `json:"drop"`
}

// Resources holds quantities by the name of their resource.
type Resources struct {
	Requests map[string]string `json:"requests,omitempty"`
	Limits   map[string]string `json:"limits,omitempty"`
}

// Mount shows a volume, or a part of it, in a container.
type Mount struct {
	Name      string `json:"name"`
	MountPath string `json:"mountPath"`
	SubPath   string `json:"subPath,omitempty"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
}

// Volume is a pod's volume.
type Volume struct {
	Name     string       `json:"name"`
	EmptyDir *EmptyDir    `json:"emptyDir,omitempty"`
	Claim    *ClaimSource `json:"persistentVolumeClaim,omitempty"`
}

// EmptyDir is a volume that lasts as long as its pod.
type EmptyDir struct {
	Medium    string `json:"medium,omitempty"`
	SizeLimit string `json:"sizeLimit,omitempty"`
}

// ClaimSource is a volume that a claim provides.
type ClaimSource struct {
	ClaimName string `json:"claimName"`
}

// Cause is a reason for programs, with a message for people.
type Cause struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// PodStatus is what the cluster reports of a pod.
type PodStatus struct {
	Cause
	Phase      string      `json:"phase"`
	Conditions []Condition `json:"conditions"`
	PodIPs     []struct {
		IP string `json:"ip"`
	} `json:"podIPs"`
	InitContainerStatuses []ContainerStatus `json:"initContainerStatuses"`
	ContainerStatuses     []ContainerStatus `json:"containerStatuses"`
}

// Condition is one aspect of a pod's state.
type Condition struct {
	Cause
	Type   string `json:"type"`
	Status string `json:"status"`
}

// ContainerStatus is what the cluster reports of a container.
type ContainerStatus struct {
	Name    string `json:"name"`
	Image   string `json:"image"`
	ImageID string `json:"imageID"`
	State   struct {
		Waiting    *Cause    `json:"waiting"`
		Running    *struct{} `json:"running"`
		Terminated *struct {
			Cause
			ExitCode int `json:"exitCode"`
		} `json:"terminated"`
	} `json:"state"`
}

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Meta `json:"metadata"`
	Spec ClaimSpec `json:"spec"`
}

// ClaimSpec describes a claim.
type ClaimSpec struct {
	AccessModes      []string  `json:"accessModes"`
	StorageClassName string    `json:"storageClassName,omitempty"`
	Resources        Resources `json:"resources"`
}

// Event is something that the cluster noted about an object.
type Event struct {
	Cause
}
