// Ask the worker, with the token that the reader gave.

// `error` is the worker's short cause, or "no_answer".
export class Refusal extends Error {
  constructor({ error, detail }) {
    super(detail);
    this.error = error;
  }
}

export async function ask(path, query = {}, { seconds = 130, read = "json" } = {}) {
  const token = sessionStorage.getItem("token");
  // A header holds bytes, and the worker compares them with the token's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  let refusal;
  try {
    const signal = AbortSignal.timeout(seconds * 1000);
    const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers, signal });
    if (response.ok) return await response[read]();
    refusal = await response.json();
  } catch {
    refusal = { error: "no_answer", detail: "The worker does not answer. Trying again." };
  }
  throw new Refusal(refusal);
}

// Give an answer to `show`, or a refusal to `complain`.
export function settle(asked, show, complain) {
  return asked.then(show, (error) => {
    if (!(error instanceof Refusal)) throw error;
    complain(error);
  });
}

// Do some work once a second while the page can be seen, one round after the other.
export async function everySecond(work) {
  for (;;) {
    if (!document.hidden) await work();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
