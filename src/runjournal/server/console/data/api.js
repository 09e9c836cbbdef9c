// The public HTTP API. Paths are relative, so that the console works under any prefix.
import { session } from "./session.js";

// The server may hold a cancel or a start for 10 s.
const PATIENCE_MS = { GET: 10_000, POST: 30_000 };

export class ApiError extends Error {
  /** A `status` of 0 says that no answer came. */
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export const unreachable = () => new ApiError(0, "unreachable", "The server does not answer.");

export const runPath = (id, ...rest) => ["runs", ...[id, ...rest].map(encodeURIComponent)].join("/");

export async function request(path, { body, headers, signal } = {}) {
  const { token } = session;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, {
    method,
    body: body && JSON.stringify(body),
    headers: {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body && { "content-type": "application/json" }),
      ...headers,
    },
    cache: "no-store",
    signal: signal ?? AbortSignal.timeout(PATIENCE_MS[method]),
  }).catch(() => Promise.reject(unreachable()));
  if (response.ok) return response;
  if (response.status === 401 && token === session.token) session.set({ refused: true });
  // A proxy's error page is not JSON.
  const problem = (await response.json().catch(() => null))?.error;
  throw new ApiError(response.status, problem?.code, problem?.message ?? `The server answered ${response.status}.`);
}

const json = (response) => response.json().catch(() => Promise.reject(unreachable()));

export function get(path, query = {}) {
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return request(given ? `${path}?${given}` : path).then(json);
}

export const post = (path, body = {}) => request(path, { body }).then(json);

// `crypto.randomUUID` is missing on a page served by plain HTTP.
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(6)), (n) => n.toString(16).padStart(2, "0")).join("");
}
