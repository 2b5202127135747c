// The HTTP client. The API key arrives in the URL fragment, and is stored for this browser tab only.

export function takeKeyFromUrl() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return false;
  setKey(key);
  history.replaceState(null, "", location.pathname);
  return true;
}

export const setKey = (key) => sessionStorage.setItem("key", key.trim());
export const removeKey = () => sessionStorage.removeItem("key");
export const hasKey = () => sessionStorage.getItem("key") !== null;
export const buildUserPath = (user, resource) => `users/${encodeURIComponent(user)}/${resource}`;

const CONNECTION_ERROR_MESSAGE = "The server is not responding. Check that it is still running.";

/** Sends a GET, or a POST of `body`. Uploads and jobs call `onProgress` with `{ label, done, total }`. */
export function sendRequest(path, { query = {}, body, onProgress } = {}) {
  const parameters = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  // Unlike fetch, XMLHttpRequest reports upload progress.
  const request = new XMLHttpRequest();
  request.open(body === undefined ? "GET" : "POST", `v1/${path}?${new URLSearchParams(parameters)}`);
  const key = sessionStorage.getItem("key");
  request.setRequestHeader("Authorization", `Bearer ${encodeURIComponent(key)}`);
  const isFile = body instanceof Blob;
  request.setRequestHeader("Content-Type", isFile ? "application/octet-stream" : "application/json");
  const parseLastLine = () => JSON.parse(request.responseText.split("\n").at(-2) ?? "{}");
  if (onProgress) {
    request.setRequestHeader("Accept", "application/x-ndjson");
    request.upload.addEventListener(
      "progress",
      ({ loaded, total }) => isFile && onProgress({ label: "Uploading", done: loaded, total }),
    );
    request.addEventListener(
      "progress",
      () => request.status === 200 && parseLastLine().progress && onProgress(parseLastLine().progress),
    );
  }
  return new Promise((resolve, reject) => {
    const rejectWithError = (status, message, field) =>
      reject(Object.assign(new Error(message ?? CONNECTION_ERROR_MESSAGE), { status, field }));
    request.addEventListener("error", () => rejectWithError(0));
    request.addEventListener("load", () => {
      if (request.status === 401 && key === sessionStorage.getItem("key"))
        dispatchEvent(new Event("key-rejected"));
      const contentType = request.getResponseHeader("Content-Type") ?? "";
      if (!contentType.includes("json"))
        return rejectWithError(request.status, `The server failed with status ${request.status}.`);
      if (contentType.includes("ndjson"))
        return "result" in parseLastLine()
          ? resolve(parseLastLine().result)
          : rejectWithError(parseLastLine().status, parseLastLine().error, parseLastLine().field);
      const content = JSON.parse(request.responseText);
      request.status === 200
        ? resolve(content)
        : rejectWithError(request.status, content.error, content.field);
    });
    request.send(isFile ? body : JSON.stringify(body));
  });
}
