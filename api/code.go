package api

// Language names a language that the interpreter runs.
type Language string

// The languages. Each needs only its runtime on the session's PATH.
const (
	Python     Language = "python"
	JavaScript Language = "javascript"
	TypeScript Language = "typescript"
	Bash       Language = "bash"
)

// CodeContext is an interpreter whose variables last from one run to the next.
type CodeContext struct {
	ID       string   `json:"id,omitempty" readOnly:"true" doc:"A language's default context has the language's name."`
	Language Language `json:"language,omitempty" doc:"python (the default), javascript, typescript or bash."`
	Dir      string   `json:"dir,omitempty" doc:"Where it starts: absolute, or relative to the workspace."`
}

// CodeRequest runs code in a context. Runs in one context take turns.
type CodeRequest struct {
	Code     string            `json:"code"`
	Context  string            `json:"context,omitempty" doc:"A context's id. Without one, the language's default context is used."`
	Language Language          `json:"language,omitempty" doc:"python (the default), javascript, typescript or bash."`
	Dir      string            `json:"dir,omitempty" doc:"Where the default context starts, if this run makes it."`
	Env      map[string]string `json:"env,omitempty" doc:"Variables for this run only."`
	Timeout  Duration          `json:"timeout,omitempty" doc:"Interrupt the code after this long."`
}

// CodeEventType says what a CodeEvent holds.
type CodeEventType string

// The types of event in a run.
const (
	CodeRestarted CodeEventType = "restarted" // Text says why the context's state was lost
	CodeStarted   CodeEventType = "started"
	CodeStdout    CodeEventType = "stdout"
	CodeStderr    CodeEventType = "stderr"
	CodeDisplayed CodeEventType = "result"
	CodeFailed    CodeEventType = "error"
	CodeBroken    CodeEventType = "failure" // the run failed, not the code
)

// CodeEvent is one thing that happened in a run.
type CodeEvent struct {
	Type    CodeEventType `json:"type" enum:"restarted,started,stdout,stderr,result,error,failure"`
	Text    string        `json:"text,omitempty"`
	Count   int           `json:"count,omitempty" doc:"With started: this run's number in its context."`
	Result  *CodeResult   `json:"result,omitempty"`
	Error   *CodeError    `json:"error,omitempty"`
	Failure *Error        `json:"failure,omitempty"`
}

// CodeResult is a value that the code displayed or ended with.
type CodeResult struct {
	Main    bool              `json:"main,omitempty" doc:"It is the value of the last expression."`
	Formats map[string]string `json:"formats" doc:"By media type, such as text/plain, text/html or image/png. Binary ones are in base64."`
}

// CodeError is an exception that the code did not catch, a timeout, or the end of its interpreter.
type CodeError struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback,omitempty"`
}
