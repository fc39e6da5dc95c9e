import { AsyncResource } from 'node:async_hooks';

const RESOURCE_TYPE = 'metaq.callback';
/** In Node 20 and 22, an `AsyncLocalStorage` keeps its store in each resource under a symbol with this description. */
const STORE_SYMBOL = 'kResourceStore';

/**
 * Captures what every `AsyncLocalStorage` holds at the moment of construction, and runs callbacks in that context. A
 * store that one callback enters reaches no other callback.
 *
 * `AsyncLocalStorage.snapshot` is not enough. Before Node 24, a store is a property of the resource that is running, so
 * calls that share a resource share what `enterWith` has written. Each call therefore gets a new resource.
 */
export class AsyncContextSnapshot {
  readonly #origin = createResource();

  run<Result>(callback: () => Result): Result {
    return this.#copy().runInAsyncScope(callback);
  }

  bind<Parameters extends unknown[], Result>(
    callback: (...parameters: Parameters) => Result,
  ): (...parameters: Parameters) => Result {
    return (...parameters) => this.run(() => callback(...parameters));
  }

  /**
   * Works like `bind`, for a callback that runs for each message, where a new resource would add a third to the cost.
   * Its calls share one resource for as long as no storage keeps a store in it, which from Node 24 on is for ever.
   */
  bindFrequent<First, Second, Result>(
    callback: (first: First, second: Second) => Result,
  ): (first: First, second: Second) => Result {
    let shared: AsyncResource | undefined = this.#copy();
    watchForStores(shared, () => {
      shared = undefined;
    });
    return (first, second) => (shared ?? this.#copy()).runInAsyncScope(callback, undefined, first, second);
  }

  #copy(): AsyncResource {
    return this.#origin.runInAsyncScope(createResource);
  }
}

/** A new resource takes its stores from the context that is running. Unlike a storage, it turns on no promise hooks. */
function createResource(): AsyncResource {
  return new AsyncResource(RESOURCE_TYPE);
}

/** Calls `onStore` at once if a storage keeps its store in the resource, and otherwise when one first does. */
function watchForStores(resource: AsyncResource, onStore: () => void): void {
  if (Object.getOwnPropertySymbols(resource).some(({ description }) => description === STORE_SYMBOL))
    onStore();
  // Setting a property that an object lacks goes through its prototype, so the proxy sees it. Reading the object's own
  // properties stays fast, so the one method that is called for each message becomes one of them.
  Object.defineProperty(resource, 'runInAsyncScope', { value: resource.runInAsyncScope });
  const prototype = new Proxy(AsyncResource.prototype, {
    set(...write) {
      onStore();
      return Reflect.set(...write);
    },
  });
  Object.setPrototypeOf(resource, prototype);
}
