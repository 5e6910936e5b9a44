package api

// TreeReceipt answers an upload of a tree.
type TreeReceipt struct {
	Tree    string   `json:"tree,omitempty" doc:"The id of the stored tree. An empty tree has none."`
	Missing []string `json:"missing,omitempty" doc:"SHA-256 hashes of content to send with the same upload again. The tree is not stored until there are none."`
}
