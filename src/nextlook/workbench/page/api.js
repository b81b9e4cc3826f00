// Requests to the studio. A refusal becomes an error whose message is the server's own words.
export class Unreachable extends Error {
  message = "The studio does not answer, so that was not saved. Start it again in the terminal.";
}

export async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => Promise.reject(new Unreachable()));
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The studio answered with error ${response.status}. Its terminal has the details.`);
}

export const get = async (path) => (await request(path, { cache: "no-store" })).json();

export async function send(path, content = {}, method = "POST") {
  const asJson = { body: JSON.stringify(content), headers: { "content-type": "application/json" } };
  return (await request(path, { method, ...(content instanceof FormData ? { body: content } : asJson) })).json();
}

// Wraps a loader so that it gives `undefined` if it has been called again meanwhile.
export function latestOnly(load) {
  let calls = 0;
  return async (...given) => {
    const own = ++calls;
    const result = await load(...given).catch((error) => (own === calls ? Promise.reject(error) : undefined));
    return own === calls ? result : undefined;
  };
}
