/** The constructor with which Node makes views of a Buffer. Calling it directly takes a third of the time of `subarray`. */
export const BufferView = Reflect.get(Buffer, Symbol.species) as new (
  memory: ArrayBufferLike,
  position: number,
  length: number,
) => Buffer;
